language: en
intents:
  HassTurnOn:
    data:
      - sentences: ["<turn> {thing}"]
        slots: {domain: fan}
expansion_rules:
  turn: "(start|run)"
lists:
  thing:
    values: [{in: "the fan", out: "fan.hall"}]
