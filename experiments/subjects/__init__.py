"""One module or folder for each subject, with its command, tables, claims, answer and figures.

`present` makes the tables of the library's results, and `judge` tests the claims on them. All else reads only
what a run stored. `state_claim` words a claim: first the measured value, and then what the claim needs.
`answer` words the finding, and `figures` draws the tables. The TOML files explain tables, columns and terms.
"""
