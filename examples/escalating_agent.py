"""An agent on a tiny model that escalates to a larger one when its reply is likely to be wrong.

The judge is fitted on "did the small model get this right", using questions whose answers are known.
"""

from langchain.agents import create_agent
from langchain_huggingface import ChatHuggingFace, HuggingFacePipeline

from langchain_bayespe import ConfidenceMiddleware, Transformers, reply_check


def chat_model(name):
    settings = {"max_new_tokens": 12, "do_sample": False, "return_full_text": False}
    return ChatHuggingFace(llm=HuggingFacePipeline.from_model_id(name, "text-generation", pipeline_kwargs=settings))


small = chat_model("HuggingFaceTB/SmolLM2-135M-Instruct")
large = chat_model("HuggingFaceTB/SmolLM2-360M-Instruct")

capitals = {"France": "Paris", "Italy": "Rome", "Spain": "Madrid", "Egypt": "Cairo", "Peru": "Lima"}
capitals |= {"Kenya": "Nairobi", "Norway": "Oslo", "Greece": "Athens", "Cuba": "Havana", "Russia": "Moscow"}
known = {f"What is the capital of {country}?": city for country, city in capitals.items()}
known |= {f"What is {a} times {b}?": str(a * b) for a, b in zip(range(37, 97, 6), range(83, 13, -7), strict=True)}

rows, was_right = [], []
for question, answer in known.items():
    reply = small.invoke(question)
    rows.append({"request": question, "reply": reply})
    was_right.append(answer in reply.text)

# With a few hundred such rows, fit(..., max_error=0.1) certifies the threshold instead.
judge = reply_check(Transformers("HuggingFaceTB/SmolLM2-360M-Instruct"), min_confidence=0.6).fit(rows, was_right)
agent = create_agent(small, middleware=[ConfidenceMiddleware(judge, escalate_to=large)])

actions = []
for question in ("What is the capital of Japan?", "What is 12 times 12?"):
    reply = agent.invoke({"messages": [("user", question)]})["messages"][-1]
    actions.append(reply.response_metadata["bayespe"]["action"])
    print(f"{question} [{actions[-1]}] {reply.text}")
