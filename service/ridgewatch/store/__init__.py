"""Everything that is kept, on SQLite or PostgreSQL.

Requests append to the `inbox`. The processor moves its rows into the `ledger`, each pass in one transaction.
The `reader` answers from what is stored, and `retention` keeps the size flat.
"""
