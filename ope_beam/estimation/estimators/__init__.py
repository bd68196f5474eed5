"""What each estimator is: a formula over a batch of episodes, and its traits."""
