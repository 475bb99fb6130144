"""From a trained model and entities' histories to tables of what comes next."""
