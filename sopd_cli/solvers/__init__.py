"""The stage runner, the one loop, and the methods and starts that it runs."""
