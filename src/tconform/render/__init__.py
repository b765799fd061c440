"""Terminal, HTML, Markdown and JUnit: pure functions of results."""
