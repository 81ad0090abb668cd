"""Alerts: the events that match a rule, sent to webhooks, MQTT brokers, phones and chat.

- `opening` makes the outputs for a set of rules, and `sweeper` removes the consumer groups of former ones.
- `delivery` takes one destination's events from Redis, and retries them until they are delivered.
- `sender` is what a kind of destination must do. `webhook`, `mqtt` and `notification` are the three kinds.
- `mqtt_state` keeps the cameras' states on a broker, as the retained messages that `mqtt_topics` spells.
"""
