"""A RAG assistant that says "I don't know" when its documents don't hold the answer."""

from langchain_core.vectorstores import InMemoryVectorStore
from langchain_huggingface import HuggingFaceEmbeddings
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

from langchain_bayespe import RAGGuard, Transformers

MODEL = "google/flan-t5-base"
HANDBOOK = [
    "Refunds are paid to the original card within five working days.",
    "The support desk is open from 8 am to 6 pm, Monday to Friday.",
    "Each account can have up to 25 users on the Team plan.",
    "Backups are made every night and are kept for 30 days.",
]

embeddings = HuggingFaceEmbeddings(model_name="sentence-transformers/all-MiniLM-L6-v2")
retriever = InMemoryVectorStore.from_texts(HANDBOOK, embeddings).as_retriever(search_kwargs={"k": 2})
tokenizer, writer = AutoTokenizer.from_pretrained(MODEL), AutoModelForSeq2SeqLM.from_pretrained(MODEL)


def write_answer(request):
    prompt = tokenizer(f"{request['context']}\n\nAnswer this question: {request['question']}", return_tensors="pt")
    return tokenizer.decode(writer.generate(**prompt, max_new_tokens=20)[0], skip_special_tokens=True)


guard = RAGGuard(retriever=retriever, answer_chain=write_answer, model=Transformers(MODEL), min_confidence=0.6)

questions = ["How long are backups kept?", "How much does the Team plan cost?", "Who founded the company?"]
results = guard.batch(questions)
for question, result in zip(questions, results, strict=True):
    answer = result["answer"] or f"I don't know ({result['abstain_reason']})"
    print(f"{question} {answer} [{result['confidence']:.2f}]")
