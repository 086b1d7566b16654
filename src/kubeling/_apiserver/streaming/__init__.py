"""The protocols that carry streams over an upgraded connection: WebSocket channels and SPDY."""
