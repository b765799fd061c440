pytest_plugins = ["tconform.checking.pytest_plugin"]
