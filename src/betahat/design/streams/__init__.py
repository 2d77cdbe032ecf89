"""Learning a design from data that is read a part at a time, and evaluating it on each part."""
