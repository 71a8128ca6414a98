F = count = None
