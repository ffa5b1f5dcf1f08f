"""What a function uses to reach outside: AWS clients, HTTP, its settings and its log.

A failure here is `Unavailable`, never a denial.
"""
