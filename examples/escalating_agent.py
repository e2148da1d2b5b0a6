"""An agent that is first observed, and then escalates where its own runs show that its tiny model goes wrong."""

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

judge = reply_check(Transformers("HuggingFaceTB/SmolLM2-360M-Instruct"), min_confidence=0.6)

# Observing changes no reply. It only records each draft.
observer = ConfidenceMiddleware(judge, on_doubt="observe")
agent = create_agent(small, middleware=[observer])
for question in known:
    agent.invoke({"messages": [("user", question)]})

# With a few hundred more runs, observer.certify(...) would replace the threshold that was set by hand.
was_right = [answer in draft["reply"].text for draft, answer in zip(observer.drafts, known.values(), strict=True)]
observer.fit(observer.drafts, was_right)
print(f"Fitted on {len(was_right)} runs, of which {was_right.count(False)} went wrong.")

agent = create_agent(small, middleware=[ConfidenceMiddleware(judge, escalate_to=large)])
actions = []
for question in ("What is the capital of Japan?", "What is 12 times 12?"):
    reply = agent.invoke({"messages": [("user", question)]})["messages"][-1]
    actions.append(reply.response_metadata["bayespe"]["action"])
    print(f"{question} [{actions[-1]}] {reply.text}")
