"""Everything that holds a secret: saved environments, subscription logins, and the redactor."""
