---
# The vault_ variables belong in vault.yml, beside this file:
#   ansible-vault create inventory/group_vars/all/vault.yml
ansible_user: pi
ansible_become_password: "{{ vault_become_password }}"

duomic_broker_host: broker
duomic_mqtt_secret: "{{ vault_mqtt_secret }}"
duomic_settings:
  mqtt:
    host: "{{ hostvars[duomic_broker_host].ansible_host }}"
    audio: voice # unencrypted, unless you set tls: true

# For broker.yml: accounts that may read and write every topic but those of `duomic web`, whose
# account goes in mosquitto_page_users.
mosquitto_readers:
  homeassistant: "{{ vault_homeassistant_password }}"
