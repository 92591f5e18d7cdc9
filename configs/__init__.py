"""Recipes and policies, as YAML."""
