"""What is asked of a posterior beyond its variables: derived quantities, covariances and draws."""
