"""Why a model gave an answer: the Shapley value of each column, and the training rows that weigh most."""
