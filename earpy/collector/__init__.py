"""The service that stores the nodes' records and answers questions about them."""
