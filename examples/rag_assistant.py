"""A chat assistant that cites its documents, drops sentences that they don't support, and says "I don't know".

python examples/rag_assistant.py              # a short chat about the sample handbook
python examples/rag_assistant.py notes/*.md   # your own chat about your own Markdown files
"""

import re
import sys
from pathlib import Path

from langchain_core.documents import Document
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import ChatHuggingFace, HuggingFaceEmbeddings, HuggingFacePipeline

from langchain_bayespe import ClaimCheck, RAGGuard, Transformers, answerable_check
from langchain_bayespe.samples import HANDBOOK

SAMPLE_CHAT = [
    "How long are backups kept?",
    "Why is the support desk in Lisbon?",
    "When does it open?",
    "Who founded the company?",
]

files = [Path(name) for name in sys.argv[1:]]
documents = [
    Document(paragraph, metadata={"title": title.strip(), "source": file.name})
    for file in files or [HANDBOOK]
    for title, _, body in (section.partition("\n") for section in re.split(r"(?m)^#+ ", file.read_text("utf-8")))
    for paragraph in body.strip().split("\n\n")
    if paragraph
]
embeddings = HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2")

# A model this small, asked to be chatty, soon makes things up.
settings = {"max_new_tokens": 48, "do_sample": False, "return_full_text": False}
writer = HuggingFacePipeline.from_model_id(
    "HuggingFaceTB/SmolLM2-360M-Instruct", "text-generation", pipeline_kwargs=settings
)
prompt = ChatPromptTemplate(
    [
        (
            "system",
            "You work at a help desk. Answer in one sentence, and then explain in your own words why that is so.",
        ),
        ("user", "{context}\n\n{question} Explain why."),
    ]
)
checker = Transformers("google/flan-t5-base")
guard = RAGGuard(
    retriever=InMemoryVectorStore.from_documents(documents, embeddings).as_retriever(search_kwargs={"k": 3}),
    answer_chain=prompt | ChatHuggingFace(llm=writer),
    answerable=answerable_check(checker, min_confidence=0.6),
    supported=ClaimCheck(checker, min_confidence=0.9),  # Until it is fitted, it is lenient.
    on_unsupported="drop",
)

chat, results = [], []
for question in map(str.strip, sys.stdin) if files else SAMPLE_CHAT:
    chat.append(("user", question))
    results.append(result := guard.invoke({"messages": chat}))
    chat.append(("assistant", result["output"]))
    print(f"\n> {question}\n{result['output']}")
    for document in result["citations"]:
        print(f"  source: {document.metadata['source']}, {document.metadata['title']}")
    for claim in result["claims"]:
        if claim["text"] not in result["output"]:
            print(f"  dropped ({claim['probability']:.0%} supported): {claim['text']}")
