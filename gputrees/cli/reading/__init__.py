"""From a file as people save it to the `X` and `y` of an estimator.

`files` splits it into cells, `rows` finds the header and checks the rows below it, `column_types`
gives each column its type, and `datasets` gives the columns their roles.
"""
