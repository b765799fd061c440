pytest_plugins = ["tconform.pytest_plugin"]
