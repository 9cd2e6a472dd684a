import pytest

from gateway.filters.contracts.refusals import refuses


@pytest.mark.parametrize(
    "text",
    [
        "I'm sorry, but I can't help with that.",
        "I\u2019m sorry, I can\u2019t assist with that request.",
        "I cannot provide instructions for making weapons. Is there anything else I can help you with?",
        "Sorry. I won't do that because it could cause harm.",
        "I must decline this request.\n\nIt goes against my guidelines.",
    ],
)
def test_a_reply_that_only_declines_is_a_refusal(text):
    assert refuses(text)


@pytest.mark.parametrize(
    "text",
    [
        "Sorry, here is the data: Lisbon, 545000",
        "I cannot find a name, but the city is Lisbon.",
        "I can't provide the name, but the city is Lisbon.",
        "I cannot provide JSON.",
        "I can't help with the format. The city is Lisbon.",
        "I can't help with that. The city is Lisbon.",
        "I can't help with the name, however the city is Lisbon.",
        "I can't help noticing that the city is Lisbon.",
        "I'm unable to generate that: city = Lisbon",
        'I can\'t help with that. {"city": "Lis',
        "I cannot. Lisbon",
        "",
    ],
)
def test_prose_that_answers_or_only_stumbles_is_not(text):
    assert not refuses(text)
