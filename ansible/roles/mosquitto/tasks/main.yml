---
- name: Install Mosquitto
  block:
    - name: Install it from the present index, which needs no internet if it is there already
      ansible.builtin.apt:
        name: mosquitto
  rescue:
    - name: Update the index, which a new system lacks or has let go stale, and install it
      ansible.builtin.apt:
        name: mosquitto
        update_cache: true

- name: Create the password and ACL files
  ansible.builtin.copy:
    dest: /etc/mosquitto/{{ item }}
    content: ""
    force: false
    owner: mosquitto
    group: mosquitto
    mode: "0600"
  loop: [passwd, acl]

- name: Set the readers' passwords
  ansible.builtin.lineinfile:
    path: /etc/mosquitto/passwd
    regexp: "^{{ item | regex_escape }}:"
    line: "{{ mosquitto_readers[item] | mosquitto_entry(item) }}"
    create: true
    mode: "0600"
  loop: "{{ mosquitto_readers | list }}"
  no_log: true
  notify: Restart Mosquitto

- name: Let the readers use every topic
  ansible.builtin.blockinfile:
    path: /etc/mosquitto/acl
    marker: "# {mark} readers"
    block: |
      {% for name in mosquitto_readers %}
      user {{ name }}
      topic readwrite #
      {% endfor %}
    create: true
    mode: "0600"
  notify: Restart Mosquitto

- name: Listen, and require a login
  ansible.builtin.copy:
    dest: /etc/mosquitto/conf.d/duomic.conf
    content: |
      allow_anonymous false
      password_file /etc/mosquitto/passwd
      acl_file /etc/mosquitto/acl
      {{ mosquitto_listeners }}
    mode: "0644"
  notify: Restart Mosquitto
