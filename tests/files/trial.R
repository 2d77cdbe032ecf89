d <- data.frame(
  y = c(1, 2, 4, 2, 3, 6),
  arm = factor(rep(c("placebo", "low", "high"), 2), c("placebo", "low", "high")),
  grade = ordered(rep(c("poor", "good", NA), 2), c("poor", "good")),
  n = c(1L, NA), on = c(TRUE, NA), town = c("Z\u00fcrich", NA), day = as.Date(rep(c("2024-03-01", NA), 3)),
  took = as.difftime(rep(c(90, NA), 3), units = "mins"),
  at = as.POSIXct(rep(c("2024-03-01 00:30", NA), 3), "Europe/Berlin")
)
d$nested <- as.list(1:6)
d$matrix <- matrix(1:12, 6)
class(d) <- c("tbl_df", "tbl", "data.frame")
saveRDS(d, "trial.rds")
