"""Starts or joins Ray, and has it train and test a sweep's runs."""
