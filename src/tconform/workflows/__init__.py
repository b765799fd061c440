"""What each command does, as functions of typed options. Nothing here prints."""
