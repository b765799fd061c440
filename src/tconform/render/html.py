def page(results):
    return "<!-- Written by tconform -->"
