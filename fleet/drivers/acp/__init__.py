"""Any agent that speaks the Agent Client Protocol. Its file in harnesses/ lists its quirks."""
