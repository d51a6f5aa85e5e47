mechanism: laplace
