"""What is asked and what is answered: labels, inputs, rows and answers. No model is involved."""
