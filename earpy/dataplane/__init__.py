"""How records and questions travel between nodes, users and the collector."""
