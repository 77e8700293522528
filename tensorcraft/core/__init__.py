"""What all operations share: the record, the call path, plans, selection and expressions."""
