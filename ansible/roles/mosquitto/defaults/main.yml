---
mosquitto_readers: {}
mosquitto_page_users: {}
mosquitto_base_topic: duomic
mosquitto_listeners: listener 1883
