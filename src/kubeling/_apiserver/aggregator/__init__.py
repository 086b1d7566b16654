"""APIServices, and the URLs that stand for the Services behind them and behind webhooks."""
