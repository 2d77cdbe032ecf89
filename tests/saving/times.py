"""Models of times, as version-1/times holds them. Format 1 counted every time in days, in UTC."""

import numpy as np
import pandas as pd

import betahat as bh


def rows(count, shift=0):
    k = np.arange(count) + shift
    t = pd.Timestamp("2024-03-20") + pd.to_timedelta(k * 26_003_250, "ms")
    return pd.DataFrame(
        {
            "y": np.sin(k * k * 0.37) + k / 20,
            "t": t,
            "zoned": t.tz_localize("UTC").tz_convert("America/New_York"),
            "day": t.normalize(),
            "midnight": (pd.Timestamp("2024-03-29") + pd.to_timedelta(k % 4, "D")).tz_localize(
                "Europe/Berlin"
            ),
            "wait": pd.to_timedelta(k * k % 17 * 5, "h"),
            "start": [pd.Timestamp(2024, 1, 1, 8 + j % 3, 30).time() for j in k],
            "text": t.strftime("%Y-%m-%d %H:%M"),
        }
    )


DATA, NEW = rows(60), rows(9, 23)
ENV = {"cutoff": pd.Timestamp("2024-03-28 06:00", tz="Asia/Tokyo")}

MODELS = {
    "timestamp": lambda: bh.lm("y ~ ns(t, df = 3) + sin(2 * pi * as.numeric(t))", DATA),
    "zoned": lambda: bh.lm('y ~ scale(zoned) + I(zoned >= "2024-03-29") + I(zoned > cutoff)', DATA, env=ENV),
    "dates": lambda: bh.lm("y ~ day + I(t - day) + I(as.Date(zoned) %% 2) + I(as.Date(text) %% 0.3)", DATA),
    "midnights": lambda: bh.lm("y ~ factor(midnight) + midnight:wait", DATA),
    "durations": lambda: bh.glm("I(y > 1.5) ~ wait + start", DATA, "binomial"),
    "labels": lambda: bh.lm("y ~ factor(start) + factor(wait)", DATA),
    "smooth": lambda: bh.ksmooth("y ~ zoned", DATA, bandwidth=3),
    "curve": lambda: bh.nls("y ~ a * exp(b * (t - min(t)))", DATA, start={"a": 1, "b": 0.1}),
}
