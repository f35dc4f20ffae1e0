"""XGBoost's and LightGBM's models as policies. Neither library is needed to read its files."""
