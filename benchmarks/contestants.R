# The R contestants, and their worker. They keep the contract of contestants.py and worker.py,
# except that a contestant is named after its package, with "R" for R's own functions.
library(splines)

lm_base <- function(data, formula, options) {
  robust <- !is.null(options$vcov)
  if (robust && !requireNamespace("sandwich", quietly = TRUE)) return(NULL)
  formula <- as.formula(formula)
  weights <- if (!is.null(options$weights)) data[[options$weights]]
  list(
    fit = function() {
      model <- lm(formula, data, weights = weights)
      se <- if (robust) sqrt(diag(sandwich::vcovHC(model, options$vcov))) else coef(summary(model))[, 2]
      list(model, se)
    },
    answer = function(found) c(deviance(found[[1]]), found[[2]][["w"]])
  )
}

lm_speedglm <- function(data, formula, options) {
  if (!is.null(options$vcov)) return(NULL)  # It has no HC3.
  formula <- as.formula(formula)
  incomplete <- anyNA(data)
  weights <- if (!is.null(options$weights)) list(weights = as.name(options$weights))
  list(
    fit = function() {
      rows <- if (incomplete) data[complete.cases(data), ] else data
      summary(do.call(speedglm::speedlm, c(list(formula, quote(rows)), weights)))
    },
    answer = function(found) c(found$RSS, found$coefficients["w", 2])
  )
}

lm_fixest <- function(data, formula, options) {
  formula <- as.formula(if (is.null(options$absorbed)) formula else options$absorbed)
  weights <- if (!is.null(options$weights)) data[[options$weights]]
  vcov <- if (is.null(options$vcov)) "iid" else options$vcov
  fixest::setFixest_nthreads(0)
  list(
    fit = function() fixest::feols(formula, data, weights = weights, vcov = vcov, notes = FALSE),
    answer = function(model) c(deviance(model), fixest::se(model)[["w"]])
  )
}

read_family <- function(options) get(sub("gamma", "Gamma", options$family))(options$link)

# speedglm is called as glm is.
glm_through <- function(fitter) function(data, formula, options) {
  formula <- as.formula(formula)
  family <- read_family(options)
  list(
    fit = function() summary(fitter(formula, data = data, family = family)),
    answer = function(found) c(found$deviance, found$coefficients["w", 1])
  )
}

glm_fixest <- function(data, formula, options) {
  formula <- as.formula(if (is.null(options$absorbed)) formula else options$absorbed)
  family <- read_family(options)
  fixest::setFixest_nthreads(0)
  list(
    fit = function() fixest::feglm(formula, data, family, vcov = "iid", notes = FALSE),
    answer = function(model) c(deviance(model), coef(model)[["w"]])
  )
}

refit_base <- function(data, formula, options) {
  family <- binomial()
  model <- glm(as.formula(formula), family, data)
  x <- model.matrix(model)
  responses <- data[paste0("y", 0:199)]
  refit <- function(y) glm.fit(x, y, start = coef(model), family = family)$coefficients[["w"]]
  list(fit = function() vapply(responses, refit, 0), answer = function(found) c(mean(found), sd(found)))
}

subsets_leaps <- function(data, formula, options) {
  width <- ncol(data) - 1
  if (width > 50) return(NULL)  # It would not finish.
  formula <- as.formula(formula)
  list(
    fit = function() summary(leaps::regsubsets(formula, data, nvmax = width, really.big = TRUE)),
    answer = function(found) found$rss
  )
}

step_base <- function(data, formula, options) {
  formula <- as.formula(formula)
  list(
    fit = function() {
      model <- if (is.null(options$family)) lm(formula, data) else glm(formula, read_family(options), data)
      step(model, trace = 0)
    },
    answer = function(model) c(deviance(model), model$rank)
  )
}

nls_base <- function(data, formula, options) {
  list(
    fit = function() summary(nls(as.formula(formula), data)),
    answer = function(found) c(sum(found$residuals^2), coef(found)["xmid", 1])
  )
}

ksmooth_base <- function(data, formula, options) {
  width <- as.numeric(options$bandwidth)
  list(
    fit = function() ksmooth(data$x, data$y, "normal", width, x.points = data$x)$y,
    answer = function(fitted) sqrt(mean((fitted - mean(fitted))^2))
  )
}

dependence_base <- function(data, formula, options) {
  model <- glm(as.formula(formula), binomial, data)
  average <- function(value) mean(predict(model, transform(data, x = value), type = "response"))
  list(
    fit = function() vapply(seq(1, 10, length.out = 50), average, 0),
    answer = function(curve) curve[c(1, 50)]
  )
}

# bam is for large data. Its discrete = TRUE would bin the predictors, which is another model.
gam_mgcv <- function(data, formula, options) {
  formula <- as.formula(formula)
  family <- get(options$family)()
  fit <- function() {
    if (nrow(data) <= 10000) return(mgcv::gam(formula, family, data, method = "REML"))
    # bam would place its knots by a sample of the rows.
    size <- mgcv::interpret.gam(formula)$smooth.spec[[1]]$bs.dim
    place <- function(x) quantile(unique(x), seq(0, 1, length.out = size), names = FALSE)
    mgcv::bam(formula, family, data, knots = lapply(data[startsWith(names(data), "x")], place))
  }
  list(fit = fit, answer = deviance)
}

path_glmnet <- function(data, formula, options) {
  alpha <- as.numeric(options$alpha)
  list(
    fit = function() {
      glmnet::glmnet(data$X, data$y, options$family, alpha = alpha, lambda = data$lambdas, standardize = FALSE)
    },
    answer = function(path) {
      last <- length(path$lambda)
      b <- path$beta[, last]
      eta <- path$a0[[last]] + as.vector(data$X %*% b)
      losses <- if (options$family == "binomial") log1p(exp(eta)) - data$y * eta else (data$y - eta)^2 / 2
      mean(losses) + min(data$lambdas) * sum(alpha * abs(b) + (1 - alpha) * b^2 / 2)
    }
  )
}

cv_glmnet <- function(data, formula, options) {
  list(
    fit = function() {
      glmnet::cv.glmnet(data$X, data$y, lambda = data$lambdas, foldid = data$fold + 1, standardize = FALSE)
    },
    answer = function(found) tail(found$cvm, 1)
  )
}

mixed_lme4 <- function(data, formula, options) {
  formula <- as.formula(formula)
  family <- options$family
  list(
    fit = function() if (is.null(family)) lme4::lmer(formula, data) else lme4::glmer(formula, data, family),
    answer = function(model) as.numeric(logLik(model))
  )
}

tasks <- list(
  lm = list(R = lm_base, speedglm = lm_speedglm, fixest = lm_fixest),
  glm = list(R = glm_through(glm), speedglm = glm_through(speedglm::speedglm), fixest = glm_fixest),
  mixed = list(lme4 = mixed_lme4),
  refit = list(R = refit_base),
  subsets = list(leaps = subsets_leaps),
  step = list(R = step_base),
  nls = list(R = nls_base),
  ksmooth = list(R = ksmooth_base),
  dependence = list(R = dependence_base),
  gam = list(mgcv = gam_mgcv),
  path = list(glmnet = path_glmnet),
  cv = list(glmnet = cv_glmnet)
)

read_pairs <- function(path) {
  pairs <- strsplit(readLines(path), "\t", fixed = TRUE)
  setNames(lapply(pairs, `[`, 2), vapply(pairs, `[`, "", 1))
}

read_values <- function(name, folder) {
  path <- file.path(folder, paste0(name, ".f64"))
  readBin(path, "double", file.size(path) / 8)
}

read_arrays <- function(folder, is_sparse) {
  arrays <- sapply(names(read_pairs(file.path(folder, "columns.tsv"))), read_values, folder, simplify = FALSE)
  rows <- length(arrays$y)
  if (is_sparse) {
    cells <- matrix(arrays$X, ncol = 3)
    arrays$X <- Matrix::sparseMatrix(cells[, 1] + 1, cells[, 2] + 1, x = cells[, 3], dims = c(rows, rows))
  } else {
    arrays$X <- matrix(arrays$X, rows)
  }
  arrays
}

read_table <- function(folder) {
  kinds <- read_pairs(file.path(folder, "columns.tsv"))
  as.data.frame(Map(function(name, kind) {
    values <- read_values(name, folder)
    if (kind == "number") return(values)
    labels <- sprintf("L%05d", 0:max(values))[ifelse(values < 0, NA, values + 1)]
    if (kind == "text") labels else factor(labels)
  }, names(kinds), kinds))
}

main <- function(action, ...) {
  given <- c(...)
  if (action == "list") {
    for (name in names(tasks[[given[1]]])) {
      package <- if (name == "R") "base" else name
      if (nzchar(system.file(package = package))) cat("@", name, format(packageVersion(package)), "\n")
    }
    return(invisible())
  }
  job <- read_pairs(file.path(given[2], "job.tsv"))
  data <- if (is.na(job$formula)) read_arrays(given[2], !is.null(job$sparse)) else read_table(given[2])
  contestant <- tasks[[job$task]][[given[1]]](data, job$formula, job)
  if (is.null(contestant)) return(invisible())
  budget <- as.numeric(job$seconds)
  times <- numeric()
  while (sum(times[-1]) < budget || (length(times) < 4 && sum(times) < 10 * budget)) {
    found <- NULL
    start <- Sys.time()
    found <- contestant$fit()
    times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
  }
  cat("\n@", sprintf("%.17g", c(min(times), contestant$answer(found))), "\n")
}

do.call(main, as.list(commandArgs(trailingOnly = TRUE)))
