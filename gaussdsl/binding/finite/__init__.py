"""Networks of finite variables, before any probability: values, tables and the order of summing."""
