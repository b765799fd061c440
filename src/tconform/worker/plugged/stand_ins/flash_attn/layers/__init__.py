"""The layers of flash_attn that attention patches use."""
