"""Runs against a real model on llama.cpp. `run_model.py` is the entry point."""
