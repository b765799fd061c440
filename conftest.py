pytest_plugins = ["tconform.worker.pytest_plugin"]
