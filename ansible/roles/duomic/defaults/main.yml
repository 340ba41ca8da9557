---
# meta/argument_specs.yml describes each of these.
duomic_state: present
duomic_purge: false
duomic_source: "{{ role_path }}/../../.."
duomic_wheelhouse: ""
duomic_reboot: true

duomic_id: ""
duomic_settings: {}
duomic_host_settings: {}
duomic_files: []
duomic_models: []

duomic_typed_commands: false
duomic_assistant: keep
duomic_assistant_source: ""
duomic_audio_user: ""
duomic_volatile_logs: true

duomic_mqtt_secret: ""
duomic_mqtt_password: ""
duomic_broker_host: ""
duomic_broker_password_file: /etc/mosquitto/passwd
duomic_broker_acl_file: /etc/mosquitto/acl
