# The reference implementations that benchmarks/standard_tests.py compares with. Usage: Rscript this.R job folder
arguments <- commandArgs(trailingOnly = TRUE)
path <- function(name) file.path(arguments[2], paste0(name, ".csv"))
matrix_in <- function(name) as.matrix(read.csv(path(name), row.names = 1))
specimens <- read.csv(path("specimens"), row.names = 1, stringsAsFactors = TRUE)

if (arguments[1] == "adonis2") {
  table <- vegan::adonis2(as.dist(matrix_in("values")) ~ run + age + label, specimens, 9999, by = "margin")
  result <- data.frame(r2 = table$R2, pseudo_f = table$F, pvalue = table$`Pr(>F)`, row.names = rownames(table))
} else {
  design <- model.matrix(~ donor + label, specimens)
  values <- t(matrix_in("values"))
  if (arguments[1] == "voom") {
    counts <- edgeR::DGEList(values, lib.size = specimens$depth)
    kept <- if (arguments[3] == "filterByExpr") edgeR::filterByExpr(counts, group = specimens$label) else TRUE
    if (sum(rep_len(kept, nrow(counts))) < 10) quit()
    fit <- limma::lmFit(limma::voom(edgeR::calcNormFactors(counts[kept, ]), design), design)
  } else {
    fit <- limma::lmFit(values, design, weights = t(matrix_in("weights")))
  }
  table <- limma::topTable(limma::eBayes(fit), ncol(design), Inf, sort.by = "none")
  result <- data.frame(effect = table$logFC, t = table$t, pvalue = table$P.Value, row.names = rownames(table))
}
write.csv(result, path("result"))
