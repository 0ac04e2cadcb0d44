{# The book's contents. Any other page in book/pages joins the methods, by name. #}
{% set methods = ["evaluation", "models", "decisions", "normal", "hn-transformer", "conformer", "departures"] %}
{% set reference = ["glossary", "parameters", "provenance"] %}
format: jb-book
root: index
parts:
  - caption: Studies
    chapters:
{% for study in studies %}
      - file: studies/{{ study.name }}/index
        sections:
{% for chapter in study.chapters %}
          - file: studies/{{ study.name }}/{{ chapter.stage }}
            title: {{ chapter.title | tojson }}
{% endfor %}
{% endfor %}
{% for caption, pages in [("Methods", methods + written | reject("in", reference) | list), ("Reference", reference)] %}
{% for page in pages | unique if page in written %}
{% if loop.first %}
  - caption: {{ caption }}
    chapters:
{% endif %}
      - file: {{ ("pages/" ~ page) | tojson }}
{% endfor %}
{% endfor %}
