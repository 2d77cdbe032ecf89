# Reads R code, one JSON string on each line, and writes each value as one line of JSON.

invisible(Sys.setlocale("LC_CTYPE", "C.UTF-8"))
invisible(Sys.setlocale("LC_COLLATE", "C.UTF-8"))
icuSetCollate(locale = "en_US")
options(warn = -1)
library(splines)

rows <- read.csv("synthetic.csv", check.names = FALSE, stringsAsFactors = TRUE)
d <- rows[1:60, ]
new <- rows[-(1:60), ]
for (name in c("states", "titanic", "eustock")) {
  assign(name, read.csv(sprintf("../../src/betahat/datasets/%s.csv", name), stringsAsFactors = TRUE))
}

digest <- function(x) unname(sin(outer(1:3, seq_len(NROW(x)))) %*% as.matrix(x))

# A model matrix in brief.
design <- function(formula, data = d, ...) {
  x <- model.matrix(formula, model.frame(formula, data, drop.unused.levels = TRUE), ...)
  list(names = I(as.character(colnames(x))), rows = nrow(x), digest = digest(x))
}

# A broom table under betahat's column names.
columns <- function(table) {
  names(table) <- tolower(gsub(".", "_", sub("^[.]", "", names(table)), fixed = TRUE))
  lapply(table, function(column) I(unname(column)))
}

# R's glm at its maximum. By default it stops some digits short, with the weights of the step before.
exact_glm <- function(...) {
  call <- sys.call()
  call[[1]] <- quote(glm)
  # A smaller epsilon would also shrink the tolerance that finds aliased columns.
  call$control <- list(epsilon = 1e-11, maxit = 200)
  m <- eval(call, parent.frame())
  for (pass in 1:30) {
    call$start <- replace(coef(m), is.na(coef(m)), 0)
    m <- eval(call, parent.frame())
  }
  stopifnot(m$converged)
  m$call$start <- NULL
  m
}

# glmnet at its minimum. By default it stops well short.
exact_net <- function(fitter, ...) {
  fitter(..., control = list(thresh = 1e-22, maxit = 1e8, epsnr = 1e-14, mxitnr = 500))
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  reply <- tryCatch(
    list(value = eval(parse(text = jsonlite::fromJSON(line)), new.env())),
    error = function(problem) list(error = conditionMessage(problem))
  )
  cat(jsonlite::toJSON(reply, digits = I(12), na = "null", auto_unbox = TRUE), "\n")
  flush(stdout())
}
