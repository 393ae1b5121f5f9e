"""People's labels of a random sample of fills, and the certificate that they prove."""
