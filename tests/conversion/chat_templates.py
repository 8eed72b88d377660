"""Chat templates in the styles of several model families, and what each makes of an answer.

BEGIN and END stand where generation marks belong. Without them, jaxfeed must find the same mask.
"""

SPECIAL = (
    "<s> </s> <|im_start|> <|im_end|> <|head|> <|body|> <|eot|> <|eom|> [INST] [/INST] [CALLS] "
    "[RESULT] [/RESULT] <start_of_turn> <end_of_turn> <|user|> <|assistant|> <|system|> <|end|> "
    "<|return|> <|call|> <|channel|> <|endoftext|>"
).split()
ORDINARY = ["<think>", "</think>", "<call>", "</call>"]

TEMPLATES = {
    "chatml with tools": """
        {% if tools %}<|im_start|>system\\nTools: {{ tools | tojson }}<|im_end|>\\n{% endif %}
        {% for m in messages %}<|im_start|>{{ m.role }}\\n
          {% if m.role == 'assistant' %}BEGIN{{ m.content }}
            {% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
            <|im_end|>END\\n
          {% else %}{{ m.content }}<|im_end|>\\n{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|im_start|>assistant\\n{% endif %}""",
    "chatml without a prompt": """
        {% for m in messages %}<|im_start|>{{ m.role }}\\n
          {% if m.role == 'assistant' %}BEGIN{{ m.content }}<|im_end|>END\\n
          {% else %}{{ m.content }}<|im_end|>\\n{% endif %}
        {% endfor %}""",
    "headers, trimmed, with a date and two endings": """
        {{ bos_token }}<|head|>system<|body|>\\n\\nYear: {{ strftime_now('%Y') }}<|eot|>
        {% for m in messages %}<|head|>{{ m.role }}<|body|>\\n\\n
          {% if m.tool_calls %}BEGIN{{ m.tool_calls[0].function | tojson(indent=2) }}<|eom|>END
          {% elif m.role == 'assistant' %}BEGIN{{ m.content | trim }}<|eot|>END
          {% else %}{{ m.content | trim }}<|eot|>{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|head|>assistant<|body|>\\n\\n{% endif %}""",
    "instructions, with the system in the last question": """
        {{ bos_token }}
        {% for m in messages %}
          {% if m.role == 'system' %}{% continue %}{% endif %}
          {% if m.role == 'user' %}[INST]{{ ' ' }}
            {% if loop.last and messages[0].role == 'system' %}
              {{ messages[0].content }}\\n
            {% endif %}
            {{ m.content }}[/INST]
          {% elif m.role == 'tool' %}[RESULT]{{ m.content }}[/RESULT]
          {% elif m.tool_calls %}BEGIN[CALLS]{{ m.tool_calls | tojson }}{{ eos_token }}END
          {% else %}BEGIN{{ ' ' + m.content | trim + eos_token }}END{% endif %}
        {% endfor %}""",
    "turns of a model": """
        {{ bos_token }}
        {% for m in messages %}
          {% if m.role == 'assistant' %}
            <start_of_turn>model\\nBEGIN{{ m.content | trim }}<end_of_turn>END\\n
          {% else %}<start_of_turn>user\\n{{ m.content | trim }}<end_of_turn>\\n{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<start_of_turn>model\\n{% endif %}""",
    "an end of text after the last turn": """
        {% for m in messages %}
          {% if m.role == 'assistant' %}<|assistant|>\\nBEGIN{{ m.content }}<|end|>END\\n
          {% else %}<|user|>\\n{{ m.content }}<|end|>\\n{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|assistant|>\\n{% else %}<|endoftext|>{% endif %}""",
    "two tokens that end an answer": """
        {% for m in messages %}<|head|>
          {% if m.role == 'assistant' %}<|assistant|>BEGIN{{ m.content }}<|end|><|eot|>END
          {% else %}<|user|>{{ m.content }}<|eot|>{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|head|><|assistant|>{% endif %}""",
    "a prompt whether or not it is asked for": """
        {% for m in messages %}<|head|>
          {% if m.role == 'assistant' %}<|assistant|>BEGIN{{ m.content }}<|end|><|eot|>END
          {% else %}<|user|>{{ m.content }}<|eot|>{% endif %}
        {% endfor %}<|head|><|assistant|>""",
    "reasoning only after the last question": """
        {% set last = namespace(question=-1) %}
        {% for m in messages if true %}
          {% if m.role == 'user' %}{% set last.question = loop.index0 %}{% endif %}
        {% endfor %}
        {% for m in messages %}<|im_start|>{{ m.role }}\\n
          {% if m.role == 'assistant' %}BEGIN
            {% if loop.index0 > last.question and (loop.last or m.reasoning_content) %}
              <think>\\n{{ m.reasoning_content }}\\n</think>\\n\\n
            {% endif %}
            {{ (m.content or '').split('</think>')[-1].lstrip() }}
            {% for call in m.tool_calls %}<call>{{ call.function | tojson }}</call>{% endfor %}
            <|im_end|>END\\n
          {% else %}{{ m.content }}<|im_end|>\\n{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|im_start|>assistant\\n{% endif %}""",
    "a prompt that opens the reasoning": """
        {{ bos_token }}
        {% for m in messages %}
          {% if m.role == 'assistant' %}
            <|assistant|>BEGIN{{ (m.content or '').split('</think>')[-1] }}{{ eos_token }}END
          {% else %}<|user|>{{ m.content }}{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|assistant|><think>\\n{% endif %}""",
    "channels, with another ending for the last turn": """
        {% for m in messages %}<|head|>{{ m.role }}
          {% if m.role == 'assistant' %}BEGIN
            {% if loop.last and m.thinking %}
              <|channel|>analysis<|body|>{{ m.thinking }}<|end|><|head|>assistant
            {% endif %}
            <|channel|>final<|body|>{{ m.content }}
            {% if m.tool_calls %}<|call|>
            {% elif loop.last and not add_generation_prompt %}<|return|>
            {% else %}<|end|>{% endif %}END
          {% else %}<|body|>{{ m.content }}<|end|>{% endif %}
        {% endfor %}
        {% if add_generation_prompt %}<|head|>assistant{% endif %}""",
}


def template(source, marks=False):
    """On one line, with its line breaks as expressions, which Jinja does not trim."""
    text = "".join(line.strip() for line in TEMPLATES.get(source, source).splitlines())
    text = text.replace("BEGIN", "{% generation %}" if marks else "")
    text = text.replace("END", "{% endgeneration %}" if marks else "")
    return text.replace("\\n", "{{ '\\n' }}")
