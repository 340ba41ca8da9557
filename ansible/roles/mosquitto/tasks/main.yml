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

- name: Set the passwords of the readers and the page
  ansible.builtin.lineinfile:
    path: /etc/mosquitto/passwd
    regexp: "^{{ item | regex_escape }}:"
    line: "{{ (mosquitto_readers | combine(mosquitto_page_users))[item] | mosquitto_entry(item) }}"
    create: true
    mode: "0600"
  loop: "{{ mosquitto_readers | combine(mosquitto_page_users) | list }}"
  no_log: true
  notify: Restart Mosquitto

- name: Let them use every topic, but keep the raw microphones for the page
  ansible.builtin.blockinfile:
    path: /etc/mosquitto/acl
    marker: "# {mark} readers"
    block: |
      {% for name in mosquitto_readers | combine(mosquitto_page_users) %}
      user {{ name }}
      topic readwrite #
      {% if name not in mosquitto_page_users %}
      topic deny {{ mosquitto_base_topic }}/+/web/#
      {% endif %}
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
