"""A real Home Assistant, run by its own Python: hass.py FOLDER BROKER_PORT.

FOLDER holds its configuration. Its kitchen has one lamp. Each line of standard input is a JSON list that
names a method of `Remote` and its arguments, and is answered by one line of JSON.
"""

import asyncio
import json
import logging
import sys
from datetime import timedelta

from homeassistant import bootstrap, config, config_entries, core, loader
from homeassistant.auth import auth_manager_from_config
from homeassistant.components import conversation, light
from homeassistant.components.homeassistant.exposed_entities import async_expose_entity
from homeassistant.helpers import area_registry, device_registry, entity_registry
from homeassistant.setup import async_setup_component


class Lamp(light.LightEntity):
    _attr_name, _attr_unique_id, _attr_is_on, _attr_should_poll = "Ceiling", "ceiling", False, False
    _attr_color_mode = light.ColorMode.BRIGHTNESS
    _attr_supported_color_modes = frozenset([_attr_color_mode])

    async def async_turn_on(self, brightness=255, **_):
        self._attr_is_on, self._attr_brightness = True, brightness
        self.async_write_ha_state()


class Remote(logging.Handler):
    def __init__(self, hass):
        super().__init__(logging.WARNING)
        self.hass, self.log = hass, {"complaints": [], "volumes": [], "intents": []}
        hass.services.async_register("media_player", "volume_set", self._note("volumes"))
        hass.bus.async_listen("duomic_intent", self._note("intents"))

    def _note(self, kind):
        return core.callback(lambda happened: self.log[kind].append(dict(happened.data)))

    def emit(self, record):
        if "No device components to cleanup" in record.getMessage():
            return  # it clears a deleted device's topic once for each entity, and hears itself
        if any(part in record.name for part in ("mqtt", "automation", "template", "script", "blueprint")):
            self.log["complaints"].append(record.getMessage())

    async def noted(self, kind):
        return self.log[kind]

    async def state(self, entity):
        state = self.hass.states.get(entity)
        return state and {**state.attributes, "state": state.state}

    async def pretend(self, entity, state, attributes):
        self.hass.states.async_set(entity, state, attributes)

    async def call(self, service, data):
        await self.hass.services.async_call(*service.split("."), data, blocking=True)

    async def token(self, group):
        """A long-lived access token of a new user in "system-admin" or "system-users"."""
        await self.hass.auth.async_create_user("the first is the owner")
        user = await self.hass.auth.async_create_user(group, group_ids=[group])
        refresh = await self.hass.auth.async_create_refresh_token(
            user,
            client_name="duomic",
            token_type="long_lived_access_token",
            access_token_expiration=timedelta(1),
        )
        return self.hass.auth.async_create_access_token(refresh)

    async def add(self, entity, name, exposed=True, aliases=()):
        domain, key = entity.split(".")
        if aliases:
            registry = entity_registry.async_get(self.hass)
            entry = registry.async_get_or_create(
                domain, "rig", key, suggested_object_id=key, original_name=name
            )
            registry.async_update_entity(entity, aliases=[*entry.aliases, *aliases])
        self.hass.states.async_set(entity, "off", {"friendly_name": name})
        async_expose_entity(self.hass, "conversation", entity, exposed)

    async def remove(self, entity):
        self.hass.states.async_remove(entity)

    async def understood(self, text):
        """Whether a sentence fits one of Assist's templates or, failing that, is carried out."""
        words = conversation.ConversationInput(text, core.Context(), None, None, None, "en", "")
        found = await conversation.get_agent_manager(self.hass).default_agent.async_debug_recognize(words)
        if found and found["match"]:
            return True
        result = await conversation.async_converse(self.hass, text, None, core.Context(), "en")
        return result.response.error_code is None

    async def delete_device(self, entity):
        """As the button on a device's page does."""
        device_registry.async_get(self.hass).async_remove_device(
            entity_registry.async_get(self.hass).async_get(entity).device_id
        )

    async def enable_all(self):
        """Returns the entities that were disabled."""
        registry = entity_registry.async_get(self.hass)
        disabled = [entry.entity_id for entry in registry.entities.values() if entry.disabled]
        for entity in disabled:
            registry.async_update_entity(entity, disabled_by=None)
        (entry,) = self.hass.config_entries.async_entries("mqtt")
        await self.hass.config_entries.async_reload(entry.entry_id)
        return disabled


async def start(folder, port):
    hass = core.HomeAssistant(folder)
    hass.config.skip_pip = True
    loader.async_setup(hass)
    settings = await config.async_hass_config_yaml(hass)
    hass.config_entries = config_entries.ConfigEntries(hass, settings)
    await bootstrap.async_load_base_functionality(hass)
    hass.auth = await auth_manager_from_config(hass, [], [])
    logging.getLogger().addHandler(remote := Remote(hass))
    for domain in ("homeassistant", "http", "websocket_api", "config", "light", "conversation"):
        assert await async_setup_component(hass, domain, settings), domain
    await hass.data[light.DATA_COMPONENT].async_add_entities([Lamp()])
    kitchen = area_registry.async_get(hass).async_create("Kitchen")
    entity_registry.async_get(hass).async_update_entity("light.ceiling", area_id=kitchen.id)
    await hass.async_start()
    flow = await hass.config_entries.flow.async_init("mqtt", context={"source": "user"})
    plain = {"set_client_cert": False, "set_ca_cert": "off", "transport": "tcp"}
    answers = {"broker": "127.0.0.1", "port": int(port), "protocol": "5", "other_settings": plain}
    await hass.config_entries.flow.async_configure(flow["flow_id"], answers)
    assert await async_setup_component(hass, "automation", settings)
    return remote


async def main():
    logging.basicConfig()
    remote = await start(*sys.argv[1:])
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, *arguments = json.loads(line)
        print(json.dumps(await getattr(remote, method)(*arguments)), flush=True)
    await remote.hass.async_stop()


asyncio.run(main())
