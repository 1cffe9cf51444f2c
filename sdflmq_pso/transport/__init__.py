"""The only user of paho: topics and bytes."""
