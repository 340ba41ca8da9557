---
argument_specs:
  main:
    short_description: Install Mosquitto, with no anonymous access
    options:
      mosquitto_readers:
        type: dict
        default: {}
        no_log: true
        description: Names and passwords of accounts that may use every topic but the page's, such as Home Assistant's.
      mosquitto_page_users:
        type: dict
        default: {}
        no_log: true
        description: The same for `duomic web`. These accounts may also hear the raw microphones.
      mosquitto_base_topic:
        type: str
        default: duomic
        description: The devices' `mqtt.base_topic`.
      mosquitto_listeners:
        type: str
        default: listener 1883
        description: Lines for mosquitto.conf that open its ports, with any certfile and keyfile.
