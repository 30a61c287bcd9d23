"""PhEMD: earth mover's distances, and the flows behind them."""
