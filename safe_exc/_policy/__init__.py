"""What may leave the process. Start with `gate`, which every outgoing record passes."""
